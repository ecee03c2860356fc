"""From counts to the representation that gets embedded."""
