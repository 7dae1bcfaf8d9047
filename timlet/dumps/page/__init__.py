"""The HTML page that `report` writes. Importing its modules needs the extra `report`."""
