"""The only reader and writer of AnnData slots: input validation and the stored format."""
