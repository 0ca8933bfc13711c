import pytest

from f5serve.text import english
from f5serve.text.lexicon import Lexicon
from f5serve.text.links import LinkedText

READINGS = {
    "notation": {
        "₹7,50,000": "seven hundred fifty thousand rupees",
        "2 000 000 or 12 500 people": "two million or twelve thousand five hundred people",
        "3\u202f400 and 1'250": "three thousand four hundred and one thousand two hundred fifty",
        "250 500 homes": "two hundred fifty thousand five hundred homes",
        "lanes 100 200 300": "lanes one hundred two hundred three hundred",
        "Heights: 165 170 182": "Heights: one hundred sixty-five one hundred seventy one hundred eighty-two",
        "Scores: 98 101 102": "Scores: ninety-eight one hundred one one hundred two",
        "Population: 8 300 017": "Population: eight million three hundred thousand seventeen",
        "a total of 331 100 200": "a total of three hundred thirty-one million one hundred thousand two hundred",
        "It was 312 450": "It was three hundred twelve thousand four hundred fifty",
        "By age 25 100 had left": "By age twenty-five one hundred had left",
        "Buy 3 100 watt bulbs": "Buy three one hundred watt bulbs",
        "Take 2 500mg daily": "Take two five hundred milligrams daily",
        "buy 3 250 ml bottles": "buy three two hundred fifty milliliter bottles",
        "It weighs 2 500 kg in all": "It weighs two thousand five hundred kilograms in all",
        "Apples 12 500 pears": "Apples twelve five hundred pears",
        "at no 12 500 Main St": "at no twelve five hundred Main Street",
        "In 1990 200 000 left": "In nineteen ninety two hundred thousand left",
        "$19⁹⁹": "nineteen dollars and ninety-nine cents",
        "52 ㎡, 3㎏, 9 ㎧": "fifty-two square meters, three kilograms, nine meters per second",
        "2,50 €": "two euros and fifty cents",
        "1.234,05 €": "one thousand two hundred thirty-four euros and five cents",
        "from 1,5 to 2,5 kg": "from one point five to two point five kilograms",
        "4.000.000 or 0,25": "four million or zero point two five",
        "2⅝ of CO₂": "two and five eighths of CO two",
    },
    "dates": {
        "2019/04/08": "April eighth, twenty nineteen",
        "12/31/99": "December thirty-first, ninety-nine",
        "9-Feb-2021": "the ninth of February, twenty twenty-one",
        "Mon, Jan 5 - Feb 3": "Monday, January fifth to February third",
        "5-7 May, or 3rd oct 2020": "the fifth to seventh of May, or the third of October twenty twenty",
        "due 12/25": "due December twenty-fifth",
        "in 03/2024 or 2024-03": "in March twenty twenty-four or March twenty twenty-four",
        "2024-03-09T14:30": "March ninth, twenty twenty-four at fourteen thirty",
        "these 5 may fail": "these five may fail",
        "476 AD": "four seventy-six AD",
    },
    "addresses": {
        "221B Baker St.": "two twenty-one B Baker Street.",
        "40 W. Oak Ave, Salem, OR 97301": "forty West Oak Avenue, Salem, OR nine seven three zero one",
        "3 Mount St. Helens tours": "three Mount St. Helens tours",
    },
    "abbreviations": {
        "Fig. 3, pp. 10-12, § 5": "Figure three, pages ten to twelve, section five",
        "c. 1500, part no. 7": "circa fifteen hundred, part number seven",
    },
    "telephones": {
        "1-888-555-0100": "one, eight eight eight, five five five, zero one zero zero",
        "+91 98765 43210": "plus nine one, nine eight seven six five, four three two one zero",
        "020 7946 0958": "zero two zero, seven nine four six, zero nine five eight",
        "Call 555-1200": "Call five five five, one two zero zero",
        "Call 911 or 999": "Call nine one one or nine nine nine",
        "1-800-FLOWERS": "one, eight zero zero, flowers",
    },
    "identifiers": {
        "Order XY34-56": "Order XY three four dash five six",
        "Ticket 48213-7": "Ticket four eight two one three dash seven",
        "Flight LH4400, flight UA 1549": "Flight LH four four zero zero, flight UA one five four nine",
        "Order 12345 ships": "Order one two three four five ships",
        "Order 500 units or order 2-3 pizzas": "Order five hundred units or order two to three pizzas",
        "INV-2024-001": "INV dash two zero two four dash zero zero one",
        "COVID-19, B12, F-16s": "COVID-nineteen, B twelve, F-sixteens",
        "Llama-3.1-70B": "Llama-three point one-seventy B",
        "10.0.0.1:80": "one zero dot zero dot zero dot one colon eight zero",
        "a 4-4-2, my 401k": "a four, four, two, my four oh one K",
    },
    "arithmetic": {
        "9 - 3 = 6": "nine minus three equals six",
        "1.5×10^8 or 10⁻³": "one point five times ten to the power of eight or ten to the power of minus three",
        "5−3, not 10−20%": "five minus three, not ten to twenty percent",
        "2x-3=7, y - 1 = 2": "two x minus three equals seven, y minus one equals two",
        "x^2 - 5x = 0, y = -x - 1": "x squared minus five x equals zero, y equals minus x minus one",
        "If n = 3, top-n is 2x-3x faster": "If n equals three, top-n is two x to three times faster",
        "If n = 3 the top-n wins": "If n equals three the top-n wins",
        "What is 10-4?": "What is ten minus four?",
        "8/2 = 4, 1/2 = 0.5": "eight divided by two equals four, one half equals zero point five",
        "(a + 1)/2 or 1/(n + 2)": "(a plus one) over two or one over (n plus two)",
        "2e-5": "two times ten to the power of minus five",
        "10 x 20 cm, 3 x 4": "ten by twenty centimeters, three times four",
    },
    "ranges": {
        "600-1450 people": "six hundred to one thousand four hundred fifty people",
        "9:00 am - 5:15 pm": "nine AM to five fifteen PM",
        "9 a.m.–5 p.m., 10am - noon": "nine a.m. to five p.m., ten AM to noon",
        "5kg-10kg, $5 - $10": "five kilograms to ten kilograms, five dollars to ten dollars",
        "1939–45, 1337-1453": "nineteen thirty-nine to forty-five, thirteen thirty-seven to fourteen fifty-three",
        "between 5-10 mg": "between five and ten milligrams",
        "1990-present": "nineteen ninety to present",
        "1850-1900 kg": "one thousand eight hundred fifty to one thousand nine hundred kilograms",
        "In 2020 - 5 left": "In twenty twenty - five left",
    },
    "signs": {
        "–7 °C to −2 °C": "minus seven degrees Celsius to minus two degrees Celsius",
        "-$5 or $-5": "minus five dollars or minus five dollars",
        "<5%, ~3, 18+, GMT-5": "less than five percent, about three, eighteen plus, GMT minus five",
    },
    "money": {
        "US$8, A$20, 5 USD": "eight US dollars, twenty Australian dollars, five US dollars",
        "Rs. 5 lakh, $1.5T": "five lakh rupees, one point five trillion dollars",
        "€5/m², $5 b/c": "five euros per square meter, five dollars b/c",
    },
    "times": {
        "It took 1:23:45": "It took one hour, twenty-three minutes and forty-five seconds",
        "at 14:10:30": "at fourteen ten and thirty seconds",
        "in 3:59.4": "in three minutes and fifty-nine point four seconds",
        "John 3:5, a 1:10 scale": "John three, five, a one to ten scale",
    },
    "decades": {
        "in their 20s and 30s": "in their twenties and thirties",
        "80s music, the 1990s": "eighties music, the nineteen nineties",
        "Set the timer to 30s": "Set the timer to thirty seconds",
        "70s, 80s, or api, 18, 90s": "seventies, eighties, or api, eighteen, ninety s",
        "On high, 90s": "On high, ninety s",
        "1s and 0s": "ones and zeros",
        "three 6s, or count by 5s": "three sixes, or count by fives",
        "class of '05": "class of oh five",
    },
    "measures": {
        "It took 40s, a 30s timeout": "It took forty seconds, a thirty second timeout",
        "a 20m pool, 20m users": "a twenty meter pool, twenty million users",
        "1h30m": "one hour thirty minutes",
        "7.5 kWh, 300 g, 500 mAh": "seven point five kilowatt hours, three hundred grams, five hundred milliamp hours",
        "9 cm², 30 m2, 5 sq. ft. each": "nine square centimeters, thirty square meters, five square feet each",
        "5 mg/kg, 9.8 m/s²": "five milligrams per kilogram, nine point eight meters per second squared",
        "180°C/gas 4": "one hundred eighty degrees Celsius/gas four",
        "5 L/100km": "five liters per one hundred kilometers",
        'a 27" screen, 5\'11"': "a twenty-seven inch screen, five foot eleven",
        '"I am 12" she said': '"I am twelve" she said',
        "1 in 5, Seat 12A, Figure 2g, 5G": "one in five, Seat twelve A, Figure two g, five G",
        "40°26′N": "forty degrees twenty-six minutes north",
    },
    "letters": {
        "Retry in 5m, after a 2m delay": "Retry in five minutes, after a two minute delay",
        "10m trenches, 3m wide": "ten meter trenches, three meters wide",
        "at a depth of 30m": "at a depth of thirty meters",
        "They lost 5m after 15m": "They lost five m after fifteen m",
        "It takes 5m of cable and ran for 5m": "It takes five m of cable and ran for five m",
        "Solve 2x + 3 = 7": "Solve two x plus three equals seven",
        "2x² + 3x − 5": "two x squared plus three x minus five",
        "2x faster, 3x a day, or 10x": "two times faster, three times a day, or ten x",
        "v = 3t, y = 3 m + 2": "v equals three t, y equals three m plus two",
        "h = 3 m, or 2 m + 50 cm": "h equals three meters, or two meters plus fifty centimeters",
        "67 m people": "sixty-seven million people",
        "1 t salt, 40 t of coal": "one t salt, forty tons of coal",
        "10W 3L, a 60W bulb": "ten W three L, a sixty watt bulb",
        "Women under 30s ran it in under 40s": "Women under thirty s ran it in under forty seconds",
        "£4 10s": "four pounds ten s",
        "Plan 9 A, or stand 3 A": "Plan nine A, or stand three A",
        "It draws 3 A": "It draws three amps",
    },
    "fractions": {
        "due on 3/4, on 3/4 of them": "due on three slash four, on three quarters of them",
        "3.5/5, I give it 9/10": "three point five out of five, I give it nine out of ten",
        "140/90 mmHg": "one hundred forty over ninety millimeters of mercury",
        "29/32, 1-1/2 lbs": "twenty-nine thirty-seconds, one and one half pounds",
        "9/11, 2023/24, 7/20": "nine eleven, twenty twenty-three to twenty-four, seven slash twenty",
    },
    "cardinals": {
        "1850 people in 1850": "one thousand eight hundred fifty people in eighteen fifty",
        ".1750 at 1080p": "point one seven five zero at ten eighty p",
    },
    "roman": {
        "Chapter XIV, Parts I-III": "Chapter Fourteen, Parts One to Three",
        "Act II, scene iv": "Act Two, scene four",
        "Louis XVI and Henry V": "Louis the Sixteenth and Henry the Fifth",
        "When Elizabeth I died": "When Elizabeth the First died",
        "Elizabeth I ruled": "Elizabeth the First ruled",
        "World War I was long, WWII longer": "World War One was long, World War Two longer",
        "Rocky IV, MCMLXXXV": "Rocky Four, nineteen eighty-five",
    },
    "capitals": {
        "THAT WAS A GOOD DAY": "That was a good day",
        "THE FBI AND NASA ARE IN THE US": "The FBI and NASA are in the US",
        "I'M SURE I DON'T KNOW": "I'm sure I don't know",
        "It is VERY hot": "It is very hot",
        "CALL US AT 5 AM": "Call us at five AM",
        "PLAN A FAILED": "Plan A failed",
        "HENRY VIII": "Henry the Eighth",
    },
    "web": {
        "See example.org/faq.": "See example dot org slash faq.",
        "ann.lee2@mail.example.co.uk,": "ann dot lee two at mail dot example dot co dot UK,",
        "(https://ex.io/a-b?x=1)": "(HTTPS colon slash slash ex dot IO slash a dash b question mark x equals one)",
        "www.example.it or bit.ly/ab": "WWW dot example dot IT or bit dot ly slash ab",
    },
    "symbols": {
        "C++ or C#, @ann, #tea": "C plus plus or C sharp, at ann, hashtag tea",
        "b ± √2, or 3√x": "b plus or minus the square root of two, or three times the square root of x",
        "∛27, ³√8, ⁵√x": "the cube root of twenty-seven, the cube root of eight, the fifth root of x",
        "x = −y, a − b ≤ c, 2^n": "x equals minus y, a minus b is less than or equal to c, two to the power of n",
        "∑(i = 1 … ∞) i, ∫ x": "the sum from i equals one to infinity of i, the integral of x",
        "E=mc², priced in €": "E equals mc squared, priced in euros",
    },
}
PROSE = [
    "Mr. and Mrs. Lee met Dr. Roy at St. Paul's, etc., i.e. at noon; e.g. he/she and/or I.",
    "Malcolm X took vitamin C in Washington DC.",
    "NASA, the FBI, UNESCO and AT&T use HTML and a REST API.",
    "I told Elizabeth I was late.  For my part I, too, liked the book I read.",
    "In this section I discuss what I saw after the war I fought in.",
    "John V. Smith, MD, read Appendix C on Generation X.",
    "It ended.Then it began.it did, with file.txt, main.py and Node.js.",
    "He left − a man of few words − and I stayed ^_^",
    "Wait—what? “No,” she said… (twice) – and left - fast & free.",
]


@pytest.mark.parametrize(("written", "words"), [each for kind in READINGS.values() for each in kind.items()])
def test_a_reading(written, words):
    assert english.spell_numbers(written) == words
    assert english.needs_reading(written)


@pytest.mark.parametrize(
    "written", [*PROSE, "MIX", "an IV drip in size XL", "the WHO and US IT firms", "README.md and MAX_SIZE"]
)
def test_what_is_left_as_written(written):
    assert english.spell_numbers(written) == written


@pytest.mark.parametrize("written", [line for line in PROSE if "REST" not in line] + ["NASA and the FBI"])
def test_prose_needs_no_reading(written):
    assert not english.needs_reading(written)


@pytest.mark.parametrize("words", ["VIII", "II began", "MIX", "IT"])
def test_words_that_a_neighbour_may_change_need_reading(words):
    assert english.needs_reading(words)


def test_the_lexicon_keeps_its_capitals_but_not_its_digits():
    written = "THE SALT TALKS OF Chapter II, rev"
    lexicon = Lexicon({"SALT": "SALT", "II": "II", "rev": "MARK 2"})
    sentence = english.read(LinkedText.of(written).edited(lexicon.edits(written)))
    assert sentence.text == "The SALT talks of Chapter II, MARK two"


def test_each_written_word_keeps_its_own_spoken_words():
    sentence = english.read(LinkedText.of("STOP Henry VIII at a.com, 4 - 8 pm, for $5"))
    assert [(word.written.strip(), word.spoken.strip()) for word in sentence.words()] == [
        ("STOP", "Stop"),
        ("Henry", "Henry"),
        ("VIII", "the Eighth"),
        ("at", "at"),
        ("a.com,", "a dot com,"),
        ("4", "four"),
        ("-", "to"),
        ("8 pm,", "eight PM,"),
        ("for", "for"),
        ("$5", "five dollars"),
    ]


@pytest.mark.parametrize(
    ("written", "words"),
    [("250\u202f500", "two hundred fifty thousand five hundred"), ("3\u202f1/2", "three and one half")],
)
def test_a_thin_space_groups_three_digits_and_is_otherwise_a_space(written, words):
    assert english.spell_numbers(written) == words
