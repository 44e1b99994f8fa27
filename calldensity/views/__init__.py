"""What people see and hear: the listening page, exported clips, plots and the report."""
