"""npugate and the simulated plugins against HAMi's real programs. See docs/conformance.md."""
