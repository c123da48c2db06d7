"""The checks behind `tffs doctor`. See docs/doctor.md."""
