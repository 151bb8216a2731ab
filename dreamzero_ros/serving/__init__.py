"""The websocket server, which lets several robots share one GPU."""
