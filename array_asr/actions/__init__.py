"""Programs that accepted words run."""
