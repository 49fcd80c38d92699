from median import median


def test_an_odd_count() -> None:
    assert median([3, 1, 2]) == 2


def test_an_even_count() -> None:
    assert median([4, 1, 3, 2]) == 2.5
