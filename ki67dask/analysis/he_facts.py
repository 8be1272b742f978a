"""What a slide's results say of its H&E section."""

from pydantic import BaseModel

_NOTED_BELOW = 0.97  # The edges of two sections never match in full.


class HeFacts(BaseModel):
    model_config = {"frozen": True}

    file: str
    status: str  # of the registration
    quality: float
    roi: str | None = None  # the name of the outline's file
    # Shares of the tissue in that outline.
    registered: float | None = None
    confident: float | None = None

    @property
    def note(self) -> str:
        if self.status != "ok":
            return f"Its H&E slide, {self.file}, did not register; no figure depends on that."
        if self.registered is None or self.confident is None:
            return ""
        notes = []
        if self.registered < _NOTED_BELOW:
            notes.append(f"{1 - self.registered:.0%} did not register")
        if self.confident < 0.5:
            notes.append(f"only {self.confident:.0%} is registered with confidence")
        found = " and ".join(notes)
        return found and f"Of the tissue in the H&E outline, {found}; check the carried outline."
