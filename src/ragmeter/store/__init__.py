"""The results database and its spool."""
