"""The glossary, written once for the app, the report and docs/glossary.md."""

from dptui.model.session import Session
from dptui.presentation.blocks import Block, Heading, Note, Section
from dptui.presentation.markdown import format_markdown

_GENERAL_TERMS = {
    "Differential privacy (DP)": (
        "A guarantee on how results are made: random noise makes every possible result nearly "
        "as likely with one person's data as without it, whatever else an attacker knows."
    ),
    "ε (epsilon)": (
        "The privacy loss. One person's data can make any result at most e^ε times as likely: "
        "1.11 times at ε 0.1, 2.72 times at ε 1, about 22,000 times at ε 10. Less is safer, and "
        "needs more noise."
    ),
    "δ (delta)": (
        "The additive term of the guarantee: roughly, the probability of a result that ε does not "
        "cover. An ε means nothing without its δ. With δ 0 the guarantee is called pure DP."
    ),
    "ρ (rho)": (
        "The privacy loss in zero-concentrated DP (zCDP). It suits Gaussian noise and adds up "
        "over releases. One ρ converts to a different ε at each δ."
    ),
    "μ (mu)": (
        "The privacy loss in Gaussian DP: detecting a person is no easier than telling apart two "
        "normal distributions μ standard deviations apart. Its square adds up over releases."
    ),
    "Privacy unit": (
        "Who or what is protected, such as a patient, a household or one day of a user's "
        "activity. The same ε is a weaker guarantee for a smaller unit."
    ),
    "Adjacency": (
        "What is hidden: that a record is in the data at all (add-remove), what it says (replace), "
        "or whether it was swapped for a blank one (zero-out). Only add-remove also hides how "
        "many records there are."
    ),
    "Sensitivity": (
        "The most that one record can change a query's result: 1 for a count, the largest allowed "
        "value for a sum. Noise grows in proportion. Over several numbers, Laplace noise needs the "
        "sum of the changes (L1), and Gaussian noise the root of the sum of their squares (L2)."
    ),
    "Composition": (
        "How the losses of several releases add up. Basic composition sums ε and sums δ; the "
        "other methods fit more releases, each under its own conditions."
    ),
    "Accountant": "The composition method that totals the privacy loss and enforces the budget.",
    "Parallel composition": (
        "Releases on disjoint partitions of the data, which hold different people, cost only as "
        "much as the costliest partition. Under replace adjacency, the two costliest count."
    ),
    "Adaptive composition": (
        "Composition that holds when each query is chosen after seeing earlier results. It is "
        "fully adaptive if the privacy parameters may be chosen that way too."
    ),
    "Membership inference": (
        "An attack that tests whether one person is in the data. Its true-positive rate (TPR) is "
        "the share of members that it detects, and its false-positive rate (FPR) the share of "
        "non-members that it reports as members. DP bounds the TPR at every FPR."
    ),
    "Posterior belief bound": (
        "How sure an attacker can become about one person after seeing the results, starting "
        "from a prior belief of 50%."
    ),
    "Margin of error": (
        "How far the noise moves a result, at most, in 95% of draws. It leaves out sampling "
        "error, and any bias from clipping or from post-processing."
    ),
}
_PERIOD_TERMS = {
    "Period": (
        "A budget that renews holds for each period's data, so it protects one person's records "
        "of one period, such as a patient-year. A release is charged to every period in its "
        "data window."
    ),
    "User-level ε over all periods": (
        "What a budget that renews costs a person who is in the data of every period. It is the "
        "guarantee for a whole person, and is larger than the cap."
    ),
}
_LIMIT_TERMS = {
    "Limit": (
        "A further cap inside the budget: for a team, a dataset or a user. One that resets limits "
        "the rate of spending, and the budget still adds everything up."
    ),
}
_PLANNING_TERMS = {
    "Tag": (
        "A label like team/finance, for subtotals and limits. Its family is what comes before the "
        "slash. Tags never lower a cost; only disjoint partitions and periods do."
    ),
    "Reserved": "A planned release whose budget no other spend may use.",
    "Alternative": "Another plan for the same budget, kept to compare. It costs nothing.",
    "Approval": "A record of who signed off which budget and plan, and when.",
    "Worst-case median error": (
        "The planner's median error at the least favourable true value in the prior range. "
        "The typical error takes the true value to be anywhere in the range."
    ),
    "Noise-to-signal ratio f": (
        "The planner's error: the mean noise in an average, as a share of its prior range. For d "
        "quantities from N subjects, f = d/(εN). Above about 0.3, a guess does as well."
    ),
    "Fold-error": (
        "The factor by which an estimate is typically off: exp(f·S), where a k-fold prior range "
        "has the span S = ln k. At 1.87-fold, a true 100 typically reads as 53 to 187."
    ),
}
_COMMON_MISTAKES = (
    "Taking δ = 1/n for n records. That allows publishing one whole record; choose far less.",
    "Taking σ = √(2 ln(1.25/δ))·Δ/ε. It is proved only for ε below 1, where it wastes accuracy, "
    "and it is too little noise at a large ε. Calibrate exactly.",
    "Counting rows as people. Someone with k records bears k times the ε; set the max records "
    "per unit (appearances).",
    "Using partitions for teams or datasets about the same people. Their costs add up: use tags.",
    "Quoting a yearly ε as a person's. Someone who is there every year bears the user-level ε "
    "over all periods.",
    "Reading ranges or clipping bounds off the data. They must be public, or paid for.",
    "Choosing privacy parameters adaptively under PLD accounting. It holds only for a plan fixed "
    "in advance.",
    "Subtracting ε under an accountant other than basic. What remains is not what one release may "
    "cost.",
    "Claiming amplification by subsampling for shuffled batches. It needs batches drawn at random.",
    "Leaving out tuning runs. Each run on the data costs; reusing a released result is free.",
    "Calling a range of 1/4 to 4 8-fold. It is 16-fold: the top over the bottom.",
    "Reading f as a bound. It is a mean; one draw in twenty is off by more than about 3f.",
)


def select_glossary_terms(session: Session) -> dict[str, str]:
    """Return the terms and definitions that the report of `session` uses."""
    period_terms = _PERIOD_TERMS if session.budget.per else {}
    return _GENERAL_TERMS | period_terms | (_LIMIT_TERMS if session.limits else {})


def build_glossary_blocks() -> list[Block]:
    blocks: list[Block] = []
    for term, definition in (
        _GENERAL_TERMS | _PERIOD_TERMS | _LIMIT_TERMS | _PLANNING_TERMS
    ).items():
        blocks += [Heading(term), Note(definition)]
    return [*blocks, Heading("Common mistakes"), *map(Note, _COMMON_MISTAKES)]


def format_glossary_page() -> str:
    return format_markdown("Glossary", [Section("", build_glossary_blocks())])


if __name__ == "__main__":
    print(format_glossary_page(), end="")
