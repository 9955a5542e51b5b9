"""Recognition and enrolment on a live audio stream."""
