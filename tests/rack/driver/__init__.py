"""Installs powerhand in the rack, makes machines fail, and checks the outcome from the outside."""
