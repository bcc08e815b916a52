# A program's problem: new files for each run, so that no snapshot can carry the answer.


def lines(numbers):
    return "".join(f"{number}\n" for number in numbers)


def inputs(params, rng):
    return {"numbers.txt": lines(rng.integers(2**20, size=params["n"]).tolist())}


def reference(params, files):
    return {"sorted.txt": lines(sorted(map(int, files["numbers.txt"].split())))}
