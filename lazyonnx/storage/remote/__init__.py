"""Files on servers, fetched in ranges as they are read."""
