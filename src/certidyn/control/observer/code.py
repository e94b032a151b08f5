"""An observer of a linear fit as C99."""

from certidyn.control.export.code import rendered
from certidyn.control.observer.filters import MOST_SURPRISE, NOISE_MEMORY
from certidyn.control.observer.linear import LinearModel
from certidyn.control.observer.observer import Observer
from certidyn.data.errors import InputError


def observer_code(observer: Observer, ending: str, name: str) -> str:
    """The text of a .c or .h file, whose identifiers begin with `name`. It starts afresh, whatever the observer saw."""
    model = Observer(observer.result, observer.track).model
    if not isinstance(model, LinearModel) or model.variants.names or observer.result.actuator is not None:
        raise InputError(
            "An observer is written as C for a linear fit without a faulty actuator, with at most its gain tracked. "
            "Give observer the fit's linearise(), and track nothing else."
        )
    bank, terms, channels = model.bank, model.terms, observer.channels
    arrays = {
        "first_filters": bank.filters,
        **{key: getattr(bank, key) for key in ("priors", "drifts", "noise", "shown", "floors")},
        "factors": terms.factors,
        "levels": terms.levels,
        "rest": model.rest,
    }
    values = {
        "doubles": arrays,
        "integers": {"places": terms.places, "taps": terms.taps},
        "bank": bank,
        "noise_memory": NOISE_MEMORY,
        "most_surprise": MOST_SURPRISE,
        "terms": terms,
        "state": observer.legend.state,
        "has_gain": model.variants.has_gain,
        "gain": 2 * len(channels.measured) + len(model.places.plant),
        "confidence": observer.legend.confidence,
    }
    return rendered("observer", ending, name, observer.dt, channels, values)
