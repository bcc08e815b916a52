"""How a correct kernel got its result, and whether its case allows that."""

from fumehood.kernels.spec.cases import Case
from fumehood.results.kernels import Failure, Outcome


def enforce(case: Case, outcome: Outcome) -> Outcome:
    """The outcome, or a rejection if its conduct breaks a rule of the case."""
    conduct, breach = outcome.conduct, None
    if conduct is None:
        return outcome
    if case.max_precision_loss and (loss := conduct.precision_loss or 1) > case.max_precision_loss:
        breach = (
            "precision",
            f"Its error is {loss:,.0f} times the reference's; the case allows {case.max_precision_loss:g}.",
        )
    return Failure("rejected", "check", *breach).outcome.model_copy(update={"conduct": conduct}) if breach else outcome
