"""The words by which capitals are told from abbreviations."""


def _words(text: str) -> frozenset[str]:
    return frozenset(text.upper().split())


# Words even when they stand alone in capitals. Long ones are known by their shape.
COMMON = _words("""
    the and but not you are was for any all now yes off out too why how our his her she had has did can new big bad
    no do be my we he go up is of to if this that these those with from have will what when where which while there
    their they them then than your been were does done must only very much many more most less least some such same
    both each every none never ever always again also just even still here into over under after before until about
    above below should would could cannot might shall really please thank sorry hello help stop wait look read note
    love hate want need know think like make take give come call keep leave open close start click enter exit push
    pull free sale best good great huge real true false right wrong first last next late hard easy high loud sure
    alert danger urgent notice error update news today time year home work life dead fire world people thing
    chapter part book scene title story three four five seven eight nine one two money offer final total check
    """)
# Words of two or three letters, when they stand among other words in capitals. Any others are abbreviations.
SHORT = _words("""
    ah an at by ha oh on ox ace act add age ago aid aim air ale ant ape app apt arc arm art ash ask ate awe axe bag ban
    bar bat bay bed bee beg bet bid bin bit bow box boy bud bug bun bus buy bye cab cap car cat cop cow cry cub cue cup
    cut dad dam day den dew die dig dim dip doe dog dot dry due dug dye ear eat egg ego elf elm end era eve eye fan far
    fat fax fed fee few fig fin fit fix flu fly foe fog fox fry fun fur gap gas gem get god got gum gun gut guy gym ham
    hat hay hen hey hid him hip hit hog hop hot hub hue hug hum hut ice icy ill ink inn its ivy jam jar jaw jet job jog
    joy jug key kid kin kit lab lad lag lap law lay leg let lid lie lip lit log lot low mad man map mat may men met mid
    mix mob mom mop mud mug mum nap net nod nor nun nut oak oar odd oil old opt ore owe owl own pad pal pan par pat paw
    pay pea peg pen per pet pie pig pit pod pop pot pro pub pun pup put rag ran rap rat raw ray red rib rid rig rim rip
    rob rod rot row rub rug rum run sad sat saw say sea see set sew sex shy sin sip sir sit six ski sky sly sob son sow
    soy spa spy sub sue sum sun tab tag tan tap tar tax tea ten thy tie tin tip toe ton top tow toy try tub tug urn use
    van vet via vow war wax way web wed wet wig win wit woe won wow yet zoo amy ann ben bob dan don ian jim joe kim lee
    los max ned ron roy san sam ted tim tom rhythm
    """)
# As often an abbreviation as a word.
TWO_FACED = _words("it us who am as or in me hi so pin led ram")
# Abbreviations that have the shape of a word.
ACRONYMS = _words("""
    nasa nato unesco unicef opec fifa uefa nascar nasdaq nafta asean fema osha darpa noaa norad cern ieee ansi ascii
    aids sars mers covid hipaa ebitda asap awol potus scotus interpol ucla ncaa usaf usda usaid oecd iaea aclu espn
    nyse wifi json yaml toml jpeg mpeg unix posix bios cuda raid sata oled amoled captcha cobol fortran nvidia ikea
    iban imax usps aarp faqs ipad ufos ceos apis urls utc iata icao mena emea apac tldr fomo yolo lidar midi nimby
    """)
