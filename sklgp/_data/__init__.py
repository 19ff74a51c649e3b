"""Reading X and y, the roles of the columns, categories and sites."""
