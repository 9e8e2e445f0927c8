"""What every data source goes through: splits, scaling and batches."""
