"""The edits. A file has the name of its public function."""
