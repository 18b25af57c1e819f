"""How `auto` trains: its candidates, their blend, and the refit."""
