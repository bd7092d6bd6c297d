"""The paper's benchmarks: running them, and tabulating them beside the published figures."""
