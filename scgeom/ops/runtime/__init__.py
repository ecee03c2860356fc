"""Where and how code runs: devices, threads, processes, compiled loops, and what a public call sets and restores."""
