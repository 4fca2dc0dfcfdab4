"""Which of a published model's classes are not birds."""

from birdnd.values import SpeciesName

BIRDS = "Aves"
VOICES = frozenset({"Human vocal", "Human", "Homo sapiens"})
# BirdNET 2.4's list of labels does not say what each is, so these were picked out of it.
NOISES = frozenset(
    {"Dog", "Engine", "Environmental", "Fireworks", "Gun", "Noise", "Power tools", "Siren"}
    | {"Human non-vocal", "Human whistle"}
)
OTHER_GENERA = frozenset(
    # Frogs and toads.
    {"Acris", "Anaxyrus", "Dryophytes", "Eleutherodactylus", "Gastrophryne", "Hyliola", "Incilius"}
    | {"Lithobates", "Pseudacris", "Scaphiopus", "Spea"}
    # Insects.
    | {"Allonemobius", "Amblycorypha", "Anaxipha", "Apis", "Atlanticus", "Conocephalus"}
    | {"Cyrtoxipha", "Eunemobius", "Gryllus", "Microcentrum", "Miogryllus", "Neoconocephalus"}
    | {"Neonemobius", "Oecanthus", "Orchelimum", "Orocharis", "Phyllopalpus", "Pterophylla"}
    | {"Scudderia"}
    # Mammals.
    | {"Alouatta", "Canis", "Odocoileus", "Sciurus", "Tamias", "Tamiasciurus"}
)


def is_voice(name: SpeciesName) -> bool:
    return not VOICES.isdisjoint(name)


def is_known_non_bird(name: SpeciesName) -> bool:
    genus = name.scientific.partition(" ")[0]
    return is_voice(name) or name.scientific in NOISES or genus in OTHER_GENERA
