"""Turn facts into words. Nothing reads them back."""
