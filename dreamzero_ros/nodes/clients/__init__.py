"""Commands that listen to a running robot, or call its nodes."""
