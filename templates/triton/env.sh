if [ -z "${FUMEHOOD_ARCHITECTURES:-}" ]; then export TRITON_INTERPRET=1; fi
