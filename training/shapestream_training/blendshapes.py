"""The blendshape coefficients that a network can learn: ARKit's, except `tongueOut`."""

_UNPAIRED = """
    browInnerUp cheekPuff jawForward jawOpen mouthClose mouthFunnel mouthPucker mouthRollLower
    mouthRollUpper mouthShrugLower mouthShrugUpper
"""
_PAIRED = """
    browDown browOuterUp cheekSquint eyeBlink eyeLookDown eyeLookIn eyeLookOut eyeLookUp eyeSquint
    eyeWide jaw mouth mouthDimple mouthFrown mouthLowerDown mouthPress mouthSmile mouthStretch
    mouthUpperUp noseSneer
"""
_FLIPPED_NAMES = {name: name for name in _UNPAIRED.split()} | {
    stem + side: stem + other_side
    for stem in _PAIRED.split()
    for side, other_side in (("Left", "Right"), ("Right", "Left"))
}

BLENDSHAPE_NAMES = sorted(_FLIPPED_NAMES)
"""The order of the blendshape head's outputs. Checkpoints depend on it."""
BLENDSHAPE_FLIP_ORDER = [BLENDSHAPE_NAMES.index(_FLIPPED_NAMES[name]) for name in BLENDSHAPE_NAMES]
"""The indices that swap left and right after a horizontal flip."""
