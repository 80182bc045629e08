"""What users declare: dtypes, layouts and tensors."""
