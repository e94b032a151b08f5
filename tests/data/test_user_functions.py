from dataclasses import dataclass

import pytest

import certidyn as cd
from certidyn.data.functions import UserFunction
from certidyn.data.savable import savable


@savable
@dataclass(frozen=True)
class HoldsFunctions:
    first: UserFunction | None
    others: tuple[UserFunction, ...] = ()


def double(value):
    return 2 * value


def test_a_function_is_saved_by_name_and_given_back_on_loading(tmp_path):
    path = tmp_path / "model.json"
    cd.save(HoldsFunctions(UserFunction.of(double, "activation")), path)
    for functions in (double, [double], {"double": double}):
        assert cd.load(path, functions=functions).first(3) == 6
    with pytest.raises(cd.InputError, match=r"needs your function 'double'.*functions=\{'double': \.\.\.\}"):
        cd.load(path)
    with pytest.raises(cd.InputError, match="must be a function"):
        cd.load(path, functions={"double": 2})


def test_a_lambda_takes_the_name_of_its_role(tmp_path):
    path = tmp_path / "model.json"
    cd.save(HoldsFunctions(None, (UserFunction.of(double, "a"), UserFunction.of(lambda x: -x, "slope"))), path)
    with pytest.raises(cd.InputError, match="needs your function 'slope',"):
        cd.load(path, functions=double)
    assert cd.load(path, functions={"double": double, "slope": abs}).others[1](-2) == 2
