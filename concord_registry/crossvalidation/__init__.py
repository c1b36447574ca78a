"""Cross-validation of whole studies, and screens of one study over many drugs."""
