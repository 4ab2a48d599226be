"""What publishing hands over: a folder with the notebook, its files, a report and a receipt."""
