"""Out-of-sample error: fold assignment, per-fold cross-products, cross-validation and the choice of a penalty."""
