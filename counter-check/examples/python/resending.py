"""The counter of careful.py with one mistake, which only a lost reply shows."""

from careful import Counter, Message, serve


class Resending(Counter):
    def add(self, key: str, delta: int, cap: int | None) -> Message:
        try:
            return super().add(key, delta, cap)
        except ConnectionError:
            # The mistake: Redis may have counted the add before the connection broke.
            return super().add(key, delta, cap)


if __name__ == "__main__":
    serve(Resending)
