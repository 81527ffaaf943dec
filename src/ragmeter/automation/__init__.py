"""What starts scheduled and event-driven runs, their final states, and notifications."""
