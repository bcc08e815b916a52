"""Scores kernels. Each line imports only from those below it:

schedule, shell     which case runs where; a case's sandbox for a person
probe               whether a host can run the templates
clock_check         whether its clock is right
execute, request    one case in a worker; a request, validated and stored
dispatch            which kind of kernel a case is for
function, program   the two kinds of kernel
judge               vetting, rules of conduct, whose code ran, and a program's outputs
timing              rounds and samples. Its docstring describes a timed round
check               a round's results, their precision, and stress inputs
run                 builds, sandboxes, buffers and channels
audit, spec         evidence of peeking; what users declare
"""
