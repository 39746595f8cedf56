# Dutch captions and text templates. See en.yaml for the syntax.
locales: nl_NL|nl_NL|nl_BE
title: Factuur|Factuur|Factuur|Uw factuur|Verkoopfactuur|Nota|Rekening|Voorschotfactuur
credit_note_title: Creditnota|Creditfactuur
title_with_number: "{title} {InvoiceNumber}|{title} nr. {InvoiceNumber}|{title}: {InvoiceNumber}|{title} #{InvoiceNumber}|{title} nummer {InvoiceNumber}"
title_date_suffix: "van {InvoiceDate}|d.d. {InvoiceDate}|- {InvoiceDate}"
dateline: "{city}, {InvoiceDate}|Datum: {InvoiceDate}"
InvoiceNumber: Factuurnummer|Factuurnummer|Factuurnr.|Factuur nr.|Factuur|Nummer|Notanummer|Documentnummer
InvoiceDate: Factuurdatum|Factuurdatum|Datum|Datum factuur|Notadatum|Documentdatum
DueDate: Vervaldatum|Vervaldatum|Te betalen voor|Uiterste betaaldatum|Vervaldag|Betalen voor
PONumber: Ordernummer|Bestelnummer|Uw order|Inkooporder|Uw bestelling|PO-nummer|Bestelbon
CustomerID: Klantnummer|Klantnr.|Debiteurnummer|Debiteur|Relatienummer|Klantcode
order_date: Orderdatum|Besteldatum|Besteld op|Offertedatum
delivery_date: Leverdatum|Afleverdatum|Verzenddatum|Geleverd op
billing_period: Periode|Factuurperiode|Looptijd
reference: Pakbon|Ons kenmerk|Referentie|Offertenummer|Contractnummer|Zendingnummer|Project|Dossier|Polisnummer
contact: Contactpersoon|Verkoper|Behandeld door|T.a.v.|Directeur
payment_terms: Betalingstermijn|Betaalwijze|Betalingsconditie|Betaling
payment_terms_values: 14 dagen|30 dagen|Overschrijving|Automatische incasso|Contant|iDEAL|Creditcard|Vooruitbetaling
currency: Valuta|Munt
vat_id: BTW-nummer|BTW|Btw-nr.|BTW-id
registration_number: KvK|KvK-nummer|K.v.K.|Ondernemingsnummer
phone: Telefoon|Tel.|T|Fax|Mobiel
email: E-mail|E|Mail
website: Website|W|Internet
bank: Bank|Bankrelatie
bank_account: Rekeningnummer|Rek.nr.
account_holder: T.n.v.|Rekeninghouder|Begunstigde
party_name: Naam|Bedrijf|Bedrijfsnaam
party_address: Adres|Postadres
party_number: Nummer|Code
vendor: Van|Leverancier|Verkoper|Afzender|Verkocht door
customer: Aan|Klant|Afnemer|Koper|Opdrachtgever
bill_to: Factuuradres|Factuur aan|Facturatieadres
ship_to: Afleveradres|Bezorgadres|Leveringsadres|Verzendadres
bill_and_ship_to: Factuur- en afleveradres|Bezorg- en factuuradres
section_title: Specificatie|Overzicht|Artikelen|Betaling|Opmerkingen|Totalen|BTW-overzicht
line_number: Nr.|Regel|Pos.
sku: Artikelnr.|Code|Art.nr.
description: Omschrijving|Artikel|Product|Beschrijving|Dienst
quantity: Aantal|Hoeveelheid|Uren
units: st.|stuks|uur|kg|maand|doos
unit_price: Prijs|Stukprijs|Eenheidsprijs|Tarief|Prijs excl. BTW
tax_rate: BTW|BTW %|Btw-tarief
line_total: Bedrag|Totaal|Regeltotaal|Totaalprijs|Bedrag excl.
goods_total: Totaal artikelen|Totaal goederen
discount: Korting|Actiekorting|Waardebon
shipping: Verzendkosten|Bezorgkosten|Transport|Administratiekosten|Voorrijkosten
Subtotal: Subtotaal|Totaal excl. BTW|Excl. BTW|Nettobedrag|Bedrag excl. btw|Totaal exclusief BTW|Netto
TotalTax: BTW|BTW {tax_rate}|{tax_rate} BTW|Totaal BTW|Btw-bedrag|BTW ({tax_rate})
tax_per_rate: BTW {tax_rate}|{tax_rate} btw
tax_included: waarvan|inclusief
TotalAmount: Totaal|Totaal|Totaal incl. BTW|Totaalbedrag|Factuurbedrag|Factuurtotaal|Eindtotaal|Totaal {currency}
balance_due: Te betalen|Nog te betalen|Openstaand|Te voldoen|Totaal te betalen
amount_paid: Reeds betaald|Aanbetaling|Betaald|Voldaan op {other_date}|Voorschot
previous_balance: Vorig saldo|Vorige factuur|Kredietlimiet
carried_forward: Transport|Over te dragen
page_label: Pagina {page_number} van {page_count}|Pagina {page_number}|Blad {page_number}/{page_count}
products: Bureaustoel|Advies|Webhosting|Printpapier|Onderhoud|Softwarelicentie|Kabel|Montage|Schoonmaak|Schroeven|Koffie|Cursus|Abonnement|Autohuur|Toner|Reiskosten|Opslag|Handschoenen|Premie|Beeldscherm|Overnachting|Reparatie|Boekenkast|Arbeidsloon|Fiets|Koptelefoon
product_variants: groot|zwart|premium|basis|op locatie|per jaar|set van 4|500 g|2 m|A4|Pro|XL
item_notes: Serienr. {reference}|{billing_period}|geleverd op {delivery_date}|Contract {reference}|incl. heffing van {other_amount}|Order van {order_date}
opening_sentences: "Geachte heer, mevrouw,|Bedankt voor uw bestelling van {order_date}.|Hierbij brengen wij het volgende in rekening.|Deze factuur betreft {billing_period}.|Volgens offerte {reference}:|Vermeld bij vragen uw klantnummer {CustomerID}.|Uw order {PONumber} is op {delivery_date} verzonden."
closing_sentences: "Bedankt voor uw vertrouwen!|Wij verzoeken u {balance_due} voor {DueDate} over te maken.|Graag betalen voor {DueDate}.|Vermeld {InvoiceNumber} bij uw betaling.|Betalingen ten name van {VendorName}.|Voor een aanmaning rekenen wij {other_amount}.|Wij schrijven {balance_due} op {DueDate} van uw rekening af.|De goederen blijven ons eigendom tot ze betaald zijn.|Bij betaling voor {other_date} krijgt u 2% korting ({cash_discount}).|Vragen? Bel {phone} of mail naar {email}.|Alle bedragen in {currency}.|De volgende factuur ontvangt u op {other_date}.|Onze algemene voorwaarden zijn van toepassing."
sign_off: Met vriendelijke groet|Hoogachtend|Namens
