"""Sets of human and mouse genes, by their symbols in upper case."""

import re
from collections.abc import Iterable

import numpy as np

MITOCHONDRIAL = re.compile(r"(^|_)MT[-.:]")
RIBOSOMAL = re.compile(r"(^|_)RP(L|S|LP)(\d+[AXYL]?\d?|A)$")
# The genes of each phase are from Tirosh et al. 2016 (Science 352:189), with the present symbols of renamed ones.
PHASES = {
    "S_score": re.compile(
        "^(ATAD2|BLM|BRIP1|CASP8AP2|CCNE2|CDC45|CDC6|CDCA7|CENPU|CHAF1B|CLSPN|DSCC1|DTL|E2F8|EXO1|FEN1|GINS2|GMNN|"
        "HELLS|MCM2|MCM4|MCM5|MCM6|MLF1IP|MSH2|NASP|PCNA|POLA1|POLD3|PRIM1|RAD51|RAD51AP1|RFC2|RPA2|RRM1|RRM2|SLBP|"
        "TIPIN|TYMS|UBR7|UHRF1|UNG|USP1|WDR76)$"
    ),
    "G2M_score": re.compile(
        "^(ANLN|ANP32E|AURKA|AURKB|BIRC5|BUB1|CBX5|CCNB2|CDC20|CDC25C|CDCA2|CDCA3|CDCA8|CDK1|CENPA|CENPE|CENPF|CKAP2|"
        "CKAP2L|CKAP5|CKS1B|CKS2|CTCF|DLGAP5|ECT2|FAM64A|G2E3|GAS2L3|GTSE1|HJURP|HMGB2|HMMR|HN1|JPT1|KIF11|KIF20B|"
        "KIF23|KIF2C|LBR|MKI67|NCAPD2|NDC80|NEK2|NUF2|NUSAP1|PIMREG|PSRC1|RANGAP1|SMC4|TACC3|TMPO|TOP2A|TPX2|TTK|"
        "TUBB4B|UBE2C)$"
    ),
}
# How antibodies and hashtags are labelled, and common antigens whose names are no gene's symbol.
# adt-1 is a worm's gene.
ANTIBODY = re.compile(
    r"TOTAL-?SEQ|HASHTAG|ISOTYPE|(^|[-_. ])(ADT(?!-\d$)|HTO|CITE|CMO)(\d|[-_. ]|$)"
    r"|[-_.](PROT|PROTEIN|PABO)$|^(AB|PROT|ANTI)[-_]"
    r"|^IGG\d|^(CD(3|8|11[BC]|15|16|20|25|45|45R[AO]|56|57|62L|127)|HLA-DR|PD-1)$"
)


def matching(pattern: re.Pattern[str], symbols: Iterable[str]) -> np.ndarray:
    return np.array([pattern.search(symbol.upper()) is not None for symbol in symbols], dtype=bool)


def known_symbols(names: Iterable[str]) -> int:
    """How many of the names are symbols from the sets above."""
    known = re.compile("|".join(pattern.pattern for pattern in (MITOCHONDRIAL, RIBOSOMAL, *PHASES.values())))
    return int(matching(known, names).sum())
