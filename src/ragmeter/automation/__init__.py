"""What starts scheduled and event-driven runs, how they end, and who is notified."""
