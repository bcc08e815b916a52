# The default build of a program: compile.sh OUTPUT SOURCE...
output=$1 compiler=cc
shift
for source; do
    case $source in
        *.py) exec python3 -m fumehood_agent.driver.build "" "$@" ;;
        *.c) ;;
        *) compiler=c++ ;;
    esac
done
exec $compiler $FUMEHOOD_FLAGS -o "$output" "$@" -lOpenCL -lm
