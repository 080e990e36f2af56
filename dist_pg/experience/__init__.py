"""What workers make and learners use, and the snapshot of the policies that goes back."""
