from bigseg.runtime.gpu.cards import NoGpu, visible_cards


def gpu_problem():
    """Why this machine shows no GPU that could be tried, or None if it shows one."""
    try:
        problems = [card.problem for card in visible_cards()]
    except NoGpu as reason:
        return str(reason)
    return problems[0] if all(problems) else None
