import pytest

import certidyn as cd


def double(value):
    return 2 * value


def test_a_function_is_saved_by_name_and_given_back_on_loading(tmp_path):
    path = tmp_path / "model.json"
    cd.save(cd.Features(functions=double), path)
    for functions in (double, [double], {"double": double}):
        assert cd.load(path, functions=functions).functions[0](3) == 6
    with pytest.raises(cd.InputError, match=r"needs your function 'double'.*functions=\{'double': \.\.\.\}"):
        cd.load(path)
    with pytest.raises(cd.InputError, match="must be a function"):
        cd.load(path, functions={"double": 2})


def test_a_lambda_takes_the_name_of_its_role(tmp_path):
    path = tmp_path / "model.json"
    cd.save(cd.GreyBox(double, parameters={"rate": 1.0}, initial={"x": 0.0}, output=lambda x: -x), path)
    with pytest.raises(cd.InputError, match="needs your function 'output',"):
        cd.load(path, functions=double)
    assert cd.load(path, functions={"double": double, "output": abs}).output(-2) == 2
