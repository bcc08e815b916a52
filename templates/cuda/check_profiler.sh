# Profiles a command that launches a kernel, and says what was collected.
set -e
FUMEHOOD_PROFILE=probe FUMEHOOD_PROFILE_ALL=yes sh "$FUMEHOOD_TEMPLATE/profile.sh" "$@"
launches=$(grep -c '^"[0-9]' probe.csv)
echo "ncu read the counters of $launches launches"
