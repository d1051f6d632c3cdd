"""Hand-offs to frameworks. Each module imports its own framework; `import gpuloader` imports none."""
