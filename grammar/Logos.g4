// The structure of LOGOS code: sentences, blocks, headings and brackets.
//
// A word is a keyword only where a phrase needs it, and programs define phrases of their own, so a
// `phrase` is a plain run of terms here. frontend/reading matches it against the phrase table.
//
// The lexer is shown a word processor's spaces and dashes as plain ones; see unicode::plain.
grammar Logos;

options {
    caseInsensitive = true;
}

// frontend/syntax/layout.cpp derives these from the indentation.
tokens { INDENT, DEDENT }

// Start rules: one for each Markdown section that holds code, and one for `{x}` inside a text.
mainSection: statement* EOF;
functionSection: TO headingPart+ (ARROW result = phrase)? COLON statement* EOF;
useSection: WORD TEXT ((COMMA | WORD)+ TEXT)* PERIOD? EOF;
interpolation: phrase EOF;

// frontend/reading/headings.cpp gives the marks of a heading their meaning.
headingPart
    : name | NUMBER | TEXT | OPERATOR | STRAY | COMMA | OPEN_LIST | CLOSE_LIST
    | OPEN (parameter (COMMA parameter)*)? CLOSE
    ;
parameter: name+ (COLON run)?;

statement: let | conditional | whileLoop | repeatLoop | returning | breaking | command;

let: LET MUTABLE? name (COLON type += typeTerm+ | AT indices)? BE phrase PERIOD;
indices: typeTerm (COMMA? typeTerm)*;
conditional: IF phrase block alternative*;
alternative: OTHERWISE (IF phrase)? block;
whileLoop: WHILE phrase block;
repeatLoop
    : REPEAT (FOR EACH? name (FROM head = term rest += boundTerm* TO | IN) phrase | repetitions) block
    ;
repetitions: (NUMBER | WORD) term+;  // The last term must be `times`, which is not a keyword.
returning: RETURN phrase? PERIOD;
breaking: BREAK PERIOD;

// `Set`, `Show`, `Push` and the rest are phrases, as a program's own sentences are.
command: (WORD | AT) phrase? (PERIOD | block);

block: COLON INDENT statement+ DEDENT;

// Within brackets a comma parts items. Elsewhere it is one more term, as in `the sum over i, j of`.
phrase: term (COMMA? term)*;
run: term+;
term: plainTerm | BE | TO;
typeTerm: plainTerm | TO;
boundTerm: plainTerm | BE;
plainTerm
    : WORD | LET | MUTABLE | IF | OTHERWISE | WHILE | REPEAT | FOR | EACH | FROM | IN
    | AT | RETURN | BREAK
    | NUMBER | TEXT | OPERATOR | STRAY
    | OPEN items? CLOSE
    | OPEN_LIST items? CLOSE_LIST
    ;
items: item (COMMA item)* COMMA?;
item: (term | COLON)+;

name
    : WORD | LET | MUTABLE | BE | IF | OTHERWISE | WHILE | REPEAT | FOR | EACH | FROM | TO | IN
    | AT | RETURN | BREAK
    ;

LET: 'let';
MUTABLE: 'mutable';
BE: 'be';
IF: 'if';
OTHERWISE: 'otherwise' | 'else';
WHILE: 'while';
REPEAT: 'repeat';
FOR: 'for';
EACH: 'each';
FROM: 'from';
TO: 'to';
IN: 'in';
AT: 'at';
RETURN: 'return';
BREAK: 'break';

WORD: (NAME_START | SCRIPT) (NAME_PART | SCRIPT)*;
NUMBER: DIGITS ('.' DIGITS)? ('e' [+-]? DIGITS)?;

// Between a pair of one style, marks of the other are part of the text. Failing that, any two pair.
TEXT
    : '"' (ESCAPE | ~["\\\n])* '"'
    | '\u201C' (ESCAPE | ~[\u201D\\\n])* '\u201D'
    | UNCLOSED_TEXT QUOTE
    ;
UNCLOSED_TEXT: QUOTE (ESCAPE | ~["\u201C-\u201E\\\n])*;

ARROW: '->' | '\u2192';
OPERATOR: '**' | '//' | '==' | '!=' | '<=' | '>=' | [-+*/%<>\u2260\u2264\u2265];
PERIOD: '.';
COLON: ':';
COMMA: ',';
OPEN: '(';
CLOSE: ')';
OPEN_LIST: '[';
CLOSE_LIST: ']';

COMMENT: '#' ~[\n]* -> skip;
MARKDOWN_COMMENT: '<!--' ~[<]*? '-->' -> skip;
SPACE: [ \t\n]+ -> skip;
STRAY: .;

fragment DIGITS: [0-9]+ ('_' [0-9]+)*;
fragment QUOTE: ["\u201C-\u201E];
fragment ESCAPE: '\\' ~[\n];
fragment NAME_START options { caseInsensitive = false; }: [_\p{XID_Start}];
fragment NAME_PART options { caseInsensitive = false; }: [\p{XID_Continue}];

// The common scripts, with the signs that stand among their letters.
fragment SCRIPT options { caseInsensitive = false; }: [\u00F8-\u1FFF\u3040-\uD7FF];
