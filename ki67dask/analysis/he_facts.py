"""What a slide's results say of its H&E section."""

from pydantic import BaseModel

_NOTED_BELOW = 0.97  # The edges of two sections never match in full.


class CarriedOutline(BaseModel):
    model_config = {"frozen": True}

    file: str
    # Shares of the H&E tissue in it.
    registered: float
    confident: float
    left_out: int  # shapes that lie on no registered tissue

    @property
    def note(self) -> str:
        faults = []
        if self.registered < _NOTED_BELOW:
            faults.append(f"{1 - self.registered:.0%} of its tissue did not register")
        if self.confident < 0.5:
            faults.append(f"only {self.confident:.0%} of its tissue is registered with confidence")
        if self.left_out:
            faults.append(f"{self.left_out} of its shapes could not be carried")
        return f"Check the outline from H&E: {', and '.join(faults)}." if faults else ""


class HeFacts(BaseModel):
    model_config = {"frozen": True}

    file: str
    status: str  # of the registration
    quality: float
    outline: CarriedOutline | None = None

    @property
    def note(self) -> str:
        if self.status != "ok":
            return f"Its H&E slide, {self.file}, did not register; no figure depends on that."
        return self.outline.note if self.outline else ""
