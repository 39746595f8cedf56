"""The random number generator from which an invoice is sampled."""

import random
import string
from collections.abc import Iterable

_CHARACTERS_BY_WILDCARD = {"#": string.digits, "?": string.ascii_uppercase}


class Rng(random.Random):
    """A `random.Random` with the sampling methods that the invoice generator needs."""

    def bernoulli(self, probability: float) -> bool:
        """Sample a Bernoulli variable. Like the methods of `random.Random`, this is named after its distribution.

        Args:
            probability: Probability of returning True.
        """
        return self.random() < probability

    def sample_alternative(self, alternatives: str) -> str:
        """Sample one alternative uniformly.

        Args:
            alternatives: Strings separated by `|`, such as `a|a|b`. They may be repeated or empty.
        """
        return self.choice(alternatives.split("|"))

    def sample_subset(self, names: Iterable[str], probability: float) -> list[str]:
        """Sample a subset of `names`, preserving their order.

        Args:
            names: The candidates.
            probability: Probability of including each name, independently of the others.
        """
        return [name for name in names if self.bernoulli(probability)]

    def sample_from_patterns(self, patterns: str) -> str:
        """Sample a pattern, then a string that matches it.

        Args:
            patterns: Patterns separated by `|`, in which `#` matches a digit and `?` an uppercase letter.
        """
        pattern = self.sample_alternative(patterns)
        return "".join(self.choice(_CHARACTERS_BY_WILDCARD.get(character, character)) for character in pattern)
