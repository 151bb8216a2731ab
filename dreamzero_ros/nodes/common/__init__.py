"""What every node needs: lifecycle, parameters, QoS, diagnostics and message conversion."""
