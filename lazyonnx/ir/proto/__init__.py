"""What all messages share: fields, lists, and the source of their bytes."""
