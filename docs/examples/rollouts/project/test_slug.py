import unittest

from slug import slug


class SlugTest(unittest.TestCase):
    def test_spaces(self) -> None:
        self.assertEqual(slug("a b"), "a-b")

    def test_capitals(self) -> None:
        self.assertEqual(slug("A B"), "a-b")

    def test_punctuation(self) -> None:
        self.assertEqual(slug("a, b"), "a-b")

    def test_ends(self) -> None:
        self.assertEqual(slug(" a b!"), "a-b")
