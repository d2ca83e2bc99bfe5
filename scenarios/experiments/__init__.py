"""The third stage: single runs, sweeps, studies, chaos runs and live grids."""
