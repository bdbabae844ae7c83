"""Questions about all the messages of a list, answered without a Python object for each."""
