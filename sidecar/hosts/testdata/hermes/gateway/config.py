from dataclasses import dataclass


@dataclass(frozen=True)
class Platform:
    value: str
